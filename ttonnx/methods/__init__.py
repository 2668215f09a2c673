"""The reconstruction methods: a Block in, an Answer out."""
