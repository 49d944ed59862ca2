"""The types of everything that trueup stores, serves or sends. `catalog` lists them."""
