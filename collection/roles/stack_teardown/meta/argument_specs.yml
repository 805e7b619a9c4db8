---
argument_specs:
  main:
    short_description: Retire a CloudFormation stack, and the cluster that was built from its bastion
    description:
      - A stack that was built has its evidence saved and its cluster destroyed, and only then is it deleted.
        A stack whose creation failed is only deleted, once it is known that its cluster has no instances.
      - Run it on localhost. It needs the collection amazon.aws and boto3, and finds credentials as boto3 does.
      - >-
        C(module_defaults) do not apply to it. C(docs/teardown.md) lists the AWS rights that it needs.
      - >-
        Paths on the bastion are absolute, or start at the home folder. Only a leading C(~/) is expanded. An archive
        includes what its links point to.
      - >-
        CloudTrail is read in the stack's region, and in the one that records global events. It has 90 days of
        management events, and may lack the last few minutes.
      - >-
        A cluster instance that cannot start, such as an interrupted Spot instance, is a warning.
      - >-
        A restarted bastion usually has a new address, for which SSH knows no host key. Set C(HostKeyAlias) in
        C(ansible_ssh_common_args), among O(stack_teardown_bastion_vars).
      - >-
        The destroy command outlives a run that is killed, and a rerun waits for it. Once it has succeeded, as
        C(~/.sluice-teardown) on the bastion notes, it runs again only if its folder changes or instances are left. A
        failed run's last file of evidence may be incomplete.
      - >-
        The cluster is known only by its tagged instances in the stack's region. The role does not look for its volumes,
        load balancers or DNS records, and cannot tell a wrong tag from a cluster that is gone.
    author: The sluice.lb authors
    options:
      stack_teardown_name:
        description: The stack's name or ID.
        type: str
        required: true
      stack_teardown_cluster_tag:
        description:
          - The tag of the cluster's instances, as C(KEY) or C(KEY=VALUE).
          - Needed for a built stack, and for a failed one unless O(stack_teardown_leave_cluster) is set.
          - An empty part, C(*), C(?) and a backslash are refused.
        type: str
      stack_teardown_cluster_dir:
        description: The cluster's folder on the bastion. Needed for a built stack.
        type: str
      stack_teardown_destroy_command:
        description:
          - What destroys the cluster, run in its folder. Needed for a built stack.
          - A list of words, which stay text, or a string, which is a line for C(sh).
        type: raw
      stack_teardown_leave_cluster:
        description: Delete the stack even if instances have the cluster's tag, or cannot be looked for. They stay.
        type: bool
        default: false
        version_added: 1.1.0
      stack_teardown_allow_missing_evidence:
        description: Go on when an archive path or the cluster's folder is missing or would not be fetched, or when
          there is no right to read CloudTrail's global events.
        type: bool
        default: false
        version_added: 1.1.0
      stack_teardown_region:
        description: The AWS region. When empty, that of the environment or the profile.
        type: str
        default: ""
      stack_teardown_profile:
        description: The AWS profile. When empty, that of the environment.
        type: str
        default: ""
      stack_teardown_endpoint_url:
        description: An endpoint to use in place of AWS's.
        type: str
        default: ""
      stack_teardown_owner:
        description: Who the environment was for. When set, the CloudTrail events of the stack's user are saved.
        type: str
        default: ""
      stack_teardown_user_output:
        description: The stack output that has that user's name or ARN.
        type: str
        default: UserName
      stack_teardown_bastion_resource:
        description: The bastion's logical ID in the stack's template.
        type: str
        default: Bastion
      stack_teardown_bastion_vars:
        description:
          - The bastion's connection variables, such as C(ansible_user).
          - C(ansible_host) defaults to its public address once it runs, or else its private one.
        type: dict
        default: {}
      stack_teardown_hosts:
        description: Inventory hosts or patterns to take out of their C(sluice_balancers). Each must match a host.
          The variables of the role C(sluice.lb.take_out), such as C(take_out_timeout), apply.
        type: list
        elements: str
        default: []
      stack_teardown_archive_paths:
        description: Files and folders on the bastion to fetch, with the cluster's folder, before the cluster is destroyed.
          Each must exist.
        type: list
        elements: str
        default: []
      stack_teardown_evidence_dir:
        description: The folder on the controller in which each run makes a new folder for what it saves.
          A relative one starts at the current folder.
        type: str
        default: teardown-evidence
      stack_teardown_timeout:
        description: Seconds allowed for each long step (waiting for a busy stack, reading CloudTrail, making an
          archive, running the destroy command, deleting the stack).
        type: int
        default: 3600
      stack_teardown_start_timeout:
        description: Seconds allowed for each of the bastion's start, the cluster's start, the bastion's first answer,
          and the end of the cluster's instances after the destroy command.
        type: int
        default: 600
      stack_teardown_poll_interval:
        description: Seconds between polls, in every wait.
        type: int
        default: 10
