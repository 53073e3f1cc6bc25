"""The ways in which Python can be seen to run. A new interpreter loads these before torch, so none imports it."""
