"""Reports the races in history, as Events and as marks in traces."""
