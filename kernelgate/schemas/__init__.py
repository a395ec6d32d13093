"""The models that cross the service interface and the wire. All of them serialise."""
