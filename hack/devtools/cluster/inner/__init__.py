"""What runs inside the cluster's namespaces. A change here makes `up` replace the cluster."""
