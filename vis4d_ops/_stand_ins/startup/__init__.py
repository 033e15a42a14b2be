"""`vis4d-ops run` puts this folder on PYTHONPATH, so Python imports `sitecustomize` from it."""
