"""The store on NATS JetStream: plain streams, using only what nats-server 2.9.10 has."""
