# Installs Cleat's plugins on every node. To upgrade, change the image. See docs/install.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cleat
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cleat
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cleat
  # An install that fails exits within this time, which stops the rollout at that node.
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cleat
    spec:
      # The node has no pod network until this pod has run.
      hostNetwork: true
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: install
          image: localhost/cleat:0.1.0
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 1m
              memory: 8Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # The plugin directory may be another user's, as after unpacking the reference's tarball.
              add: [DAC_OVERRIDE]
            # Under SELinux, the usual container type may not write the node's files.
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: plugins
              mountPath: /opt/cni/bin
            - name: settings
              mountPath: /etc/cni
      volumes:
        - name: plugins
          hostPath:
            path: /opt/cni/bin
            type: DirectoryOrCreate
        - name: settings
          hostPath:
            path: /etc/cni
            type: DirectoryOrCreate
