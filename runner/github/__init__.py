"""Internal. The REST client and the PR comment."""
