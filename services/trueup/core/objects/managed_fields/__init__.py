"""Who owns each field of an API object, by the rules of Kubernetes' server-side apply.

Start with `managers`, which updates `metadata.managedFields` after a write. `layout` splits a value
into the parts that can be owned, `sets` names those parts, and `merging` works out an apply.
`authors` reads the managedFields of a cluster's object, to find out who changed it.
"""
