"""Optional bridges to other libraries. Each needs its extra."""
