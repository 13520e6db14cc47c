"""The hooks for third-party libraries, which no other part of the hooks may name."""
