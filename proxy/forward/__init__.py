"""Ways in, the call's loop, the gate that makes calls wait, writes, tokens and tunnels."""
