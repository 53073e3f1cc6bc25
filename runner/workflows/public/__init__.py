"""What may leave the machine. Every report, the comment and the upload are made from `view.py`."""
