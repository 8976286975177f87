"""The product beside its peers. `make bench` rewrites the tables in docs/performance.md."""
