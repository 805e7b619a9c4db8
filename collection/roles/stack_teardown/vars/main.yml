---
_stack_teardown_name: "{{ stack_teardown_name | default('', true) | string | trim }}"
_stack_teardown_tag: >-
  {{ (stack_teardown_cluster_tag | default('', true) | string).split('=', 1) | map('trim') | list
     if stack_teardown_cluster_tag is defined else [] }}
_stack_teardown_dir: "{{ stack_teardown_cluster_dir | default('', true) | string | trim }}"
_stack_teardown_paths: >-
  {{ (stack_teardown_archive_paths.split(',') if stack_teardown_archive_paths is string
      else [stack_teardown_archive_paths] | flatten) | map('string') | map('trim') | select | list }}
_stack_teardown_saved: "{{ _stack_teardown_paths | reject('eq', _stack_teardown_dir | string) | list + [_stack_teardown_dir | string] }}"
_stack_teardown_patterns: >-
  {{ (stack_teardown_hosts.split(',') if stack_teardown_hosts is string else [stack_teardown_hosts] | flatten)
     | map('string') | map('trim') | select | list }}
_stack_teardown_retired: >-
  {{ query('ansible.builtin.inventory_hostnames', _stack_teardown_patterns | join(','))
     if _stack_teardown_patterns | length > 0 else [] }}

# What the gates decide by. They get only whether there is a command, since it may contain credentials.
_stack_teardown_settings:
  name: "{{ _stack_teardown_name }}"
  cluster_tag: "{{ _stack_teardown_tag }}"
  cluster_dir: "{{ _stack_teardown_dir }}"
  destroy_command: "{{ _stack_teardown_command | trim | length > 0 }}"
  archive_paths: "{{ _stack_teardown_paths }}"
  bastion_resource: "{{ stack_teardown_bastion_resource | string | trim }}"
  leave_cluster: "{{ stack_teardown_leave_cluster | bool }}"
  allow_missing_evidence: "{{ stack_teardown_allow_missing_evidence | bool }}"
  timeout: "{{ stack_teardown_timeout | int }}"
  start_timeout: "{{ stack_teardown_start_timeout | int }}"
  poll_interval: "{{ stack_teardown_poll_interval | int }}"

_stack_teardown_probe:
  region: "{{ stack_teardown_region | default(omit, true) }}"
  profile: "{{ stack_teardown_profile | default(omit, true) }}"
  endpoint_url: "{{ stack_teardown_endpoint_url | default(omit, true) }}"
  timeout: "{{ stack_teardown_timeout }}"
  poll_interval: "{{ stack_teardown_poll_interval }}"

_stack_teardown_ec2:
  region: "{{ stack_teardown_region | default(omit, true) }}"
  profile: "{{ stack_teardown_profile | default(omit, true) }}"
  endpoint_url: "{{ stack_teardown_endpoint_url | default(omit, true) }}"
  poll_interval: "{{ stack_teardown_poll_interval }}"
  timeout: "{{ stack_teardown_start_timeout }}"
  stack_id: "{{ _stack_teardown_stack.id }}"
  cluster_tag: "{{ _stack_teardown_tag }}"
  bastion_resource: "{{ _stack_teardown_settings.bastion_resource }}"

# The probe's region and endpoint. Empty keys leave the credentials to boto3, which keeps them out of Ansible's output.
_stack_teardown_aws:
  region: "{{ _stack_teardown_stack.region }}"
  profile: "{{ stack_teardown_profile }}"
  endpoint_url: "{{ _stack_teardown_stack.endpoint_url | default(omit, true) }}"
  access_key: ""
  secret_key: ""
  session_token: ""

# The script comes on standard input and its arguments are quoted: `command` would expand a $NAME even in argv.
_stack_teardown_script: "{{ lookup('ansible.builtin.file', 'bastion.sh') }}"
_stack_teardown_state: .sluice-teardown/{{ _stack_teardown_stack.id | basename }}
_stack_teardown_log: "{{ _stack_teardown_state }}/destroy.log"
_stack_teardown_shell: "bash -s -- {{ _stack_teardown_state | quote }} {{ stack_teardown_timeout | int }}"
_stack_teardown_command: >-
  {{ stack_teardown_destroy_command | default('', true)
     if stack_teardown_destroy_command | default('', true) is string
     else [stack_teardown_destroy_command] | flatten | map('quote') | join(' ') }}
