//! The controller and the injection webhook.
