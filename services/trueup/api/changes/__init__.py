"""The routes behind `apply`, `delete`, `plan`, `undo`, `history` and `blame`.

`routes` puts a request together from its `parts`, `proposing` turns it into a proposal, and
`judging` plans or checks that. `core/runtime/transactions.py` stores all of it or none.
"""
