"""The file: its values, its models, loading it, and finding the policy of a call."""
