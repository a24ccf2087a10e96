//! What all services share: listening, auth, health, telemetry and shutdown.
