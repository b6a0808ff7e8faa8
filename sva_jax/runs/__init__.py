"""What the long jobs share: configs, identity, resuming and stored records."""
