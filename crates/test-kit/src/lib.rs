//! A private Postgres, a scripted LibreChat and a scripted model.
