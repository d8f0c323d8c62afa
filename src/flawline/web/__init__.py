"""The pages that Flawline serves, and the server and access rules that they share."""
