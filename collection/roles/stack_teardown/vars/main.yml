---
# Every status that CloudFormation defines, by the path it takes. Any other stops the run.
_stack_teardown_statuses:
  CREATE_FAILED: delete
  ROLLBACK_COMPLETE: delete
  ROLLBACK_FAILED: delete
  REVIEW_IN_PROGRESS: delete # A change set that was never run: it would stay so for ever.
  DELETE_FAILED: delete
  CREATE_COMPLETE: full
  UPDATE_COMPLETE: full
  UPDATE_FAILED: full
  UPDATE_ROLLBACK_COMPLETE: full
  UPDATE_ROLLBACK_FAILED: full
  IMPORT_COMPLETE: full
  IMPORT_ROLLBACK_COMPLETE: full
  IMPORT_ROLLBACK_FAILED: full
  CREATE_IN_PROGRESS: wait
  ROLLBACK_IN_PROGRESS: wait
  DELETE_IN_PROGRESS: wait
  UPDATE_IN_PROGRESS: wait
  UPDATE_COMPLETE_CLEANUP_IN_PROGRESS: wait
  UPDATE_ROLLBACK_IN_PROGRESS: wait
  UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS: wait
  IMPORT_IN_PROGRESS: wait
  IMPORT_ROLLBACK_IN_PROGRESS: wait
  DELETE_COMPLETE: none

_stack_teardown_plans:
  delete: only delete the stack
  full: save the evidence, destroy the cluster, then delete the stack
  wait: wait for it to settle, then decide
  none: nothing to do

_stack_teardown_busy: "{{ _stack_teardown_statuses | dict2items | selectattr('value', 'eq', 'wait') | map(attribute='key') | list }}"
_stack_teardown_name: "{{ stack_teardown_name | default('', true) | string | trim }}"
_stack_teardown_tag: "{{ (stack_teardown_cluster_tag | default('', true) | string).split('=', 1) | map('trim') | list }}"
_stack_teardown_patterns: >-
  {{ (stack_teardown_hosts.split(',') if stack_teardown_hosts is string else [stack_teardown_hosts] | flatten)
     | map('string') | map('trim') | select | list }}
_stack_teardown_retired: >-
  {{ query('ansible.builtin.inventory_hostnames', _stack_teardown_patterns | join(','))
     if _stack_teardown_patterns | length > 0 else [] }}

_stack_teardown_probe:
  region: "{{ stack_teardown_region | default(omit, true) }}"
  profile: "{{ stack_teardown_profile | default(omit, true) }}"
  endpoint_url: "{{ stack_teardown_endpoint_url | default(omit, true) }}"
  timeout: "{{ stack_teardown_timeout }}"
  poll_interval: "{{ stack_teardown_poll_interval }}"

# amazon.aws goes where the probe went. Empty keys leave the credentials to boto3, and so out of Ansible's output.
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
