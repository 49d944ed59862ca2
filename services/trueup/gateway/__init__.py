"""The nodes' only door: enrolment, assignments out, reports in.

`enrolment`, `deliveries` and `presence` are the rules. `desk` carries them out on a runtime and
knows nothing of NATS, which `switchboard` and `revoker` speak.
"""
