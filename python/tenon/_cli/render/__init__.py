"""Tables, drawings and traces that the commands print or write."""
