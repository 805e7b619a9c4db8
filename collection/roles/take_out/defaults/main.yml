---
take_out_hosts: "{{ ansible_play_batch }}"
take_out_timeout: 120
take_out_shutdown_sessions: false
take_out_min_available: 1
