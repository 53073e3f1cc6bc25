"""Internal. The run folder, its journal and the pickles."""
