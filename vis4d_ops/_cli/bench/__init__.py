"""The benchmark: vis4d-ops beside its peers, with every result checked before it is timed."""
