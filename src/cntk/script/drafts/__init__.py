"""Networks as the languages see them: named nodes of CNTK's v1 types, which stay editable until they are realized."""
