- name: Renew a certificate from a vaulted file on the controller
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem
    src: www.pem

- name: Renew one from certbot's two files on the load balancer
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem
    src: /etc/letsencrypt/live/www/fullchain.pem
    key_src: /etc/letsencrypt/live/www/privkey.pem
    remote_src: true

- name: Publish a new CRL for client certificates
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/clients.crl
    type: crl_file
    src: clients.crl

- name: Load what is on disk now
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem

- name: Serve a new site
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/shop.pem
    content: "{{ shop_pem }}"
    crt_list: /etc/haproxy/crt-list.txt
