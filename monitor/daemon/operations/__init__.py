"""What people do to a running daemon: engage, approve, release, resolve, silence and resend."""
