InheritParentConfig: true
# The other folders are C, and are linted as that.
HeaderFilterRegex: csrc/.*/cuda/
Checks:
  # Each .cu file has its own precision, and so its own copy of the headers' types and kernels.
  - -misc-anonymous-namespace-in-header
  - -readability-static-definition-in-anonymous-namespace
