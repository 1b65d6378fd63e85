"""Writes that outlive their clients: accepting them as jobs, delivering those, and answering for them."""
