"""`transport: flower`: the stock SuperLink and SuperNodes, behind the links."""
