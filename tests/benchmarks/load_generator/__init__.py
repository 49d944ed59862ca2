"""The load generator, which plays many nodes in two ways.

`agents.py` runs the real agent, of this commit or of the release, on a connection for each node.
It has a process of its own, which `agent_process.py` starts. `light_nodes.py` sends the same
requests at a fraction of the cost, over shared connections, for the nodes that `clones.py` has
written to the store.
"""
