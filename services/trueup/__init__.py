"""trueup keeps the operating system of a Linux fleet true to its manifests."""
