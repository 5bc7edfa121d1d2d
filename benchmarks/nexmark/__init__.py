"""The NEXMark queries of `examples/nexmark`, as whole commands, beside other engines."""
