---
put_back_settings:
  take_out_timeout: "{{ take_out_timeout | default(none) }}"
  take_out_shutdown_sessions: "{{ take_out_shutdown_sessions | default(none) }}"
  take_out_min_available: "{{ take_out_min_available | default(none) }}"
  put_back_timeout: "{{ put_back_timeout | default(none) }}"
