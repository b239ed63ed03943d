# Defaults of the commands on files (audit, fit) and of Fix, beside those that they share with runs.
seed: 2020
audit_attribute: []
audit_users: 20000
system_name: ~
temperature: ~
probe_epochs: 0  # the probe needs the training data
