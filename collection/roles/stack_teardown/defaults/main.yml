---
stack_teardown_region: ""
stack_teardown_profile: ""
stack_teardown_endpoint_url: ""
stack_teardown_owner: ""
stack_teardown_user_output: UserName
stack_teardown_bastion_resource: Bastion
stack_teardown_bastion_vars: {}
stack_teardown_leave_cluster: false
stack_teardown_allow_missing_evidence: false
stack_teardown_hosts: []
stack_teardown_archive_paths: []
stack_teardown_evidence_dir: teardown-evidence
stack_teardown_timeout: 3600
stack_teardown_start_timeout: 600
stack_teardown_poll_interval: 10
