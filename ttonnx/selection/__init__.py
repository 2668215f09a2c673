"""The cuts that users choose, and what they mean for each format's branches."""
