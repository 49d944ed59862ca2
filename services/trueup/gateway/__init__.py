"""The nodes' only door: enrolment, assignments out, reports in. Next stage: agent."""
