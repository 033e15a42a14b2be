"""The vis4d-ops command."""
