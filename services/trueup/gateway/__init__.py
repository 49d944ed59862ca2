"""The only service that nodes talk to. It enrols them, sends assignments and stores reports.

Start with `handlers`, which answers each request by applying `rules`. `joins` enrols nodes,
`monitor` follows their heartbeats, and `notifier` says when one has news. None of them knows of
NATS. `server` receives the requests from NATS, `backlog` gives each node its turn, and `revoker`
tells NATS which credentials to shut out.
"""
