//! Tests against each real HAProxy of `make setup`. They read back over a plain socket.

mod commands;
mod configuration;
mod doubt;
mod haproxy;
mod replies;
