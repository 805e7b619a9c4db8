---
DOCUMENTATION:
  name: rolling_summary
  short_description: Describe a rollout's plan, or where it stopped
  version_added: 1.0.0
  author: The sluice.lb authors (!UNKNOWN)
  description:
    - Gives a line for each batch or, given a host of the batch that failed, the rollout's last message.
    - A part of the playbook C(sluice.lb.rolling) and its roles. It may change in any release.
  options:
    _input:
      description: The result of the filter C(sluice.lb.rolling_plan).
      type: dict
      required: true

EXAMPLES: |
  lines: "{{ plan | sluice.lb.rolling_summary }}"

RETURN:
  _value:
    description: The lines, or the message.
    type: raw
