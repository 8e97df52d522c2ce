# Runs `cleat serve` on every node, beside the installer of daemonset.yaml. See docs/serve.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cleat-serve
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cleat-serve
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cleat-serve
  updateStrategy:
    # The pod of a sick node is not ready, and must not hold up a rollout.
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cleat-serve
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9737"
    spec:
      hostNetwork: true
      hostPID: true
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: serve
          image: localhost/cleat:0.1.0
          imagePullPolicy: IfNotPresent
          args: [serve, --listen, $(NODE_ADDRESS)]
          env:
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            # Every command here takes this for its root directory, and so runs the node's own iptables.
            - name: CLEAT_NODE_ROOT
              value: /node
            # The image has `cleat` in its root directory.
            - name: PATH
              value: /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/
          ports:
            - name: metrics
              containerPort: 9737
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_OVERRIDE, NET_ADMIN, NET_RAW, SYS_ADMIN, SYS_CHROOT, SYS_PTRACE]
            # The usual profiles hide the node's processes and files.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: node
              mountPath: /node
              # The runtime mounts each new pod's namespace.
              mountPropagation: HostToContainer
      volumes:
        - name: node
          hostPath:
            path: /
            type: Directory
