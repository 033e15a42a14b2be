"""Stand-ins: modules with the functions of other projects' compiled extensions."""
