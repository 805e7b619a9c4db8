- name: Renew a certificate from a vaulted file on the controller
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem
    src: www.pem

- name: Load what is on disk now
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem

- name: Serve a new site
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/shop.pem
    content: "{{ shop_pem }}"
    crt_list: /etc/haproxy/crt-list.txt
