//! Nodes on which something has gone wrong or is unusual. No live pod is harmed, nothing keeps
//! failing, and what works with the reference works.
