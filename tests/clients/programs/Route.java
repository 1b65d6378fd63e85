import java.net.ProxySelector;
import java.net.URI;

public class Route {
    public static void main(String[] hosts) {
        for (String host : hosts) {
            System.out.println(ProxySelector.getDefault().select(URI.create("https://" + host)).get(0).type());
        }
    }
}
