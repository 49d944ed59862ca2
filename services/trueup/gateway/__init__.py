"""The only service that nodes talk to. It enrols them, sends assignments and stores reports.

Start with `handlers`, which answers each request by applying `rules`, and knows nothing of NATS.
`server` receives the requests from NATS, `backlog` gives each node its turn, and `revoker` tells
NATS which credentials to shut out.
"""
