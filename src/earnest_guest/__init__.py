"""All that runs inside the sandbox, and the wire format. Private to Earnest."""
