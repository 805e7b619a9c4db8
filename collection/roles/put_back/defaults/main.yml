---
put_back_hosts: "{{ ansible_play_batch }}"
put_back_timeout: 120
